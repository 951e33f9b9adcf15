"""`buddy acp`: the Agent Client Protocol on stdio, for editors. It only translates for `app`."""
