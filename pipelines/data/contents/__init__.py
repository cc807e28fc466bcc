"""What is in any file or folder, unpacked, without running anything from it."""
