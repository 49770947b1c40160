"""Pure: turning plain manifests, and KubeFed's older ones, into federated objects."""
