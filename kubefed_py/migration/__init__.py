"""Taking a host over from KubeFed, and handing it back."""
