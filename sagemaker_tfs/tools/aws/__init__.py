"""S3, model archives, SageMaker endpoints and Batch Transform jobs."""
