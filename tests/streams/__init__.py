"""Topics as ordered logs: producers, consumer groups, administration and Kafka's own tools."""
