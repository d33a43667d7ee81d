"""Chooses what the tests take from the shell that started pytest. Whatever is not listed here does not reach them."""

import os
import re

_OF_THE_SHELL = dict(os.environ)
_OF_WINDOWS = (
    r"SYSTEM(ROOT|DRIVE)|WINDIR|COMSPEC|PATHEXT|TE?MP|USER(PROFILE|NAME)|HOME(DRIVE|PATH)|(LOCAL)?APPDATA|PROGRAM.*"
    r"|PROCESSOR_\w+|NUMBER_OF_PROCESSORS|COMPUTERNAME|WINE\w+"
)


def _matching(pattern):
    return {name: value for name, value in _OF_THE_SHELL.items() if re.fullmatch(pattern, name)}


# OpenBLAS fails on some processors without these, so no test may set, change or drop them for a job.
PROCESSOR = _matching(r"OPENBLAS_(CORETYPE|L2_SIZE)")
FOR_EVERY_TEST = {
    **PROCESSOR,
    **_matching(r"PATH|HOME|USER|LOGNAME|JAVA_HOME|COVERAGE_\w+|COV_CORE_\w+|WATCH_BINDS_AT_ONCE"),
    **(_matching(_OF_WINDOWS) if os.name == "nt" else {"LANG": "C.UTF-8"}),
}
# A test with the marker `installs` must reach the developer's package index.
FOR_INSTALLING = _matching(
    r"PIP_(INDEX_URL|EXTRA_INDEX_URL|NO_INDEX|FIND_LINKS|TRUSTED_HOST|(CLIENT_)?CERT|PROXY|CONFIG_FILE|CONSTRAINT)"
    r"|PIP_((DEFAULT_)?TIMEOUT|RETRIES|(NO_)?CACHE_DIR|KEYRING_PROVIDER|DISABLE_PIP_VERSION_CHECK)"
    r"|UV_(DEFAULT_INDEX|INDEX|INDEX_URL|EXTRA_INDEX_URL|FIND_LINKS|NATIVE_TLS|INSECURE_HOST|HTTP_TIMEOUT)"
    r"|(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|GIT_SSL_CAINFO|NETRC"
)
USUAL_UMASK = 0o022
