"""The page on which a person checks and edits the masks, and its local server."""
