"""One plain function per layout: `adapter(root, settings)` yields clips, and notes as text."""
