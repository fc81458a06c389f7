"""The Accuracy panel: scores on the test folder, and what an edit did to them."""
