"""What every command needs of a host: a connection, its types, members and objects."""
