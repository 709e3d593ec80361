"""What the other packages need in order to wait: drivers for flows, safety across `fork`, and a periodic thread."""
