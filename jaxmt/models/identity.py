from jaxmt.models.architecture import program_identity as identity  # moved  # noqa
