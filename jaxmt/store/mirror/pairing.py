from jaxmt.store.mirror.transfer import check_one_host as check_one_host  # moved
