"""What each command returns. These dataclasses define result.json, and its schema is made from them."""
