"""What a person looks at: the report and the review app."""
