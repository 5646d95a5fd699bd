//! Guichet's Kubernetes resources, their validation, and their meaning as admin requests.
