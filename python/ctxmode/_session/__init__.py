"""What an application holds: sessions, their prompts and slots, snapshots of past requests, and batches."""
