"""The HTTP server: app factory, access control, routes and the adapters to MONAI Label."""
