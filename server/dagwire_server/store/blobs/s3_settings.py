"""What is known of S3 without importing its client."""

import os

S3_SCHEME = "s3://"
_SECRETS = (
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_TOKEN"),
    "AWS_SSE_CUSTOMER_KEY_BASE64",
)
_WAYS_TO_SECRETS = (
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
    *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
)


def credential_variables() -> set[str]:
    """Those that are set."""
    return {name for name in (*_SECRETS, *_WAYS_TO_SECRETS) if os.environ.get(name)}
