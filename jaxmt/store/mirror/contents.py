from jaxmt.runtime.digests import digest_json as fingerprint  # moved  # noqa
