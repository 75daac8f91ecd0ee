"""S3, model archives and SageMaker endpoints."""
