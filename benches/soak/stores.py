"""The servers as the soak runs them. Each is asked through its own client what it holds."""

from contextlib import suppress
from pathlib import Path

import psycopg
import servers


class Redis(servers.Redis):
    def __init__(self) -> None:
        # A rewrite's process would outlive a crash, so there is none but that of `tidy`.
        super().__init__("--auto-aof-rewrite-percentage", "0")

    def tidy(self) -> None:
        """Drops what was deleted from the append-only file, which a restart reads whole."""
        self.call("BGREWRITEAOF")
        servers.wait_until(lambda: not self.call("INFO", "persistence")["aof_rewrite_in_progress"])

    def entries(self) -> list[str]:
        """Every key but the one which says that the namespace has been scanned."""
        return [key.decode() for key in self.call("KEYS", "*") if not key.endswith(b"}scanned")]


class Postgres(servers.Postgres):
    def __init__(self) -> None:
        super().__init__()
        # A commit still reaches the kernel before it is answered. Waiting for the disk only guards against a loss of
        # power, and the machine stays up.
        self.command += ["-c", "fsync=off", "-c", "full_page_writes=off"]

    def tidy(self) -> None:
        """Frees the deleted rows. Autovacuum would not, since each crash clears the counts that set it off."""
        with psycopg.connect(self.url, autocommit=True) as connection:
            connection.execute("VACUUM (ANALYZE, TRUNCATE false) " + ", ".join(self._tables(connection)))

    def entries(self) -> list[str]:
        """The name of its table for every row."""
        with psycopg.connect(self.url) as connection:
            return [table for table in self._tables(connection) for _ in connection.execute(f"SELECT FROM {table}")]

    @staticmethod
    def _tables(connection: psycopg.Connection) -> list[str]:
        return [name for (name,) in connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]


Server = Redis | Postgres
STORES = {"redis": Redis, "postgres": Postgres}


def megabytes_on_disk(server: Server) -> int:
    size = 0
    for path in Path(server.folder).rglob("*"):
        # The server is running, and removes files of its own.
        with suppress(FileNotFoundError):
            size += path.stat().st_size
    return round(size / 1e6)
