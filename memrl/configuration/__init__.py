"""The component registry, presets, YAML files and the resolved run config."""
