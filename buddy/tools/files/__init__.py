"""The parts behind the file tools: Read, Write, Edit, Glob and Grep."""
