"""Records of tables, images, texts and graphs."""
