"""Views of an execution: Chrome trace, critical path, report page."""
