"""From a public call to a back end: reading arguments, broadcasting, and the native entry that repeats both."""
