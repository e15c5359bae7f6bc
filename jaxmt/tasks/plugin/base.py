from jaxmt.tasks.plugin_base import PluginTask  # moved  # noqa
