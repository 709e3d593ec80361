from ctxmode import ContextManager

manager = ContextManager("gpt-4o", context_window=8192, output_reserve=1024)
assert manager.settings.budget == 7168
