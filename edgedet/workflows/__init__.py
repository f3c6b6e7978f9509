"""One plain function per command, joining the stages."""
