"""FleetHelmRelease: a chart is rendered for each distinct input, and the results are merged."""
