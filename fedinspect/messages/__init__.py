"""What servers and nodes agree on: record names, the protocol's version, arrays in records."""
