"""Items, attributes, tones and filters; snapshots and live changes; reading tables; embedding."""
