"""From live traffic to a better model in service: capture, compare, shadow, promote."""
