"""What plugs into the core through `controllers/feature.py`. No feature imports another."""
