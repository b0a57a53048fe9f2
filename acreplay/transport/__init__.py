"""HTTP and gRPC requests, retries and AWS request signing."""
