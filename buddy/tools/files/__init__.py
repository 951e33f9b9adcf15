"""The file tools: Read, Write, Edit, Glob and Grep."""
