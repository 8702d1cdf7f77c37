"""Workers on the bus: `Plugin`, the built-in plugins, and programs that serve as handlers."""
