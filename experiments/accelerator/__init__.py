"""Five checks of jaxmt on this machine's accelerator. docs/accelerators.md has the method."""
