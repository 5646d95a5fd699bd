"""Real brokers, a real Kafka and stock clients for the tests and benchmarks."""
