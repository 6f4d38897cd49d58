//! The proxy: a reverse proxy that carries all of a browser's streams on one connection.
