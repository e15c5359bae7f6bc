"""The task that a user defines by deriving from `PluginTask`."""
