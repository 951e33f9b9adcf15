"""The operating system: files, processes, the sandbox and snapshots."""
