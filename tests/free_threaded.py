"""Which packages the tests do without in a free-threaded Python, for which they have no build."""

import sysconfig

IS_FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def is_absent(module):
    return IS_FREE_THREADED and module.startswith(("langchain", "langgraph", "ray"))
