# The default sandbox image. `make setup` builds it with buildah; docs/image.md says how to extend it.
# With Docker:  docker build -t llm-sandbox-runtime:latest -f sandbox.Dockerfile packaging/image
ARG BASE=docker.io/library/debian:trixie-slim
FROM ${BASE}

ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    LANG=C.UTF-8 \
    MPLBACKEND=Agg \
    DEBIAN_FRONTEND=noninteractive \
    PIP_BREAK_SYSTEM_PACKAGES=1 \
    PIP_ROOT_USER_ACTION=ignore \
    PIP_DISABLE_PIP_VERSION_CHECK=1 \
    PIP_NO_CACHE_DIR=1 \
    TAR_OPTIONS=--no-same-owner

# Outside the full profile root has no capabilities, so apt can neither switch to its own user nor hand
# files to another. The excluded paths are never unpacked, now or later.
RUN printf '%s\n' \
        'APT::Sandbox::User "root";' \
        'APT::Install-Recommends "false";' \
        'Acquire::Languages "none";' \
        'Acquire::GzipIndexes "true";' \
        'Dir::Cache::pkgcache "";' \
        'Dir::Cache::srcpkgcache "";' \
        'Dir::Log::Terminal "";' \
        'Dpkg::Use-Pty "false";' \
        > /etc/apt/apt.conf.d/90sandbox \
    && printf '%s\n' \
        force-not-root \
        force-unsafe-io \
        'path-exclude=/usr/share/doc/*' \
        'path-include=/usr/share/doc/*/copyright' \
        'path-exclude=/usr/share/info/*' \
        'path-exclude=/usr/share/lintian/*' \
        'path-exclude=/usr/share/locale/*' \
        'path-exclude=/usr/share/man/*' \
        'path-include=/usr/share/man/man[1-9]' \
        > /etc/dpkg/dpkg.cfg.d/sandbox

# Debian's matplotlib depends on a GUI toolkit, web assets and font-authoring tools that headless
# plotting never loads. IPython works without jedi, which brings some 170 packages of type stubs, and
# setuptools without inflect and typeguard, which is a pytest plugin. An empty package stands in for
# them, which keeps apt consistent, and apt still installs any of them by name.
RUN mkdir -p /tmp/omitted/DEBIAN \
    && printf '%s\n' \
        'Package: llm-sandbox-omitted' \
        'Version: 1' \
        'Architecture: all' \
        'Maintainer: llm-sandbox' \
        'Description: stands in for dependencies that a sandbox does not use' \
        'Provides: libjs-jquery, libjs-jquery-ui, python3-pil.imagetk, python3-sympy,' \
        ' python3-fs (= 2.4.16), python3-ufolib2 (= 0.16.1), python3-zopfli, unicode-data (= 15.1.0),' \
        ' python3-jedi (= 0.19.1), python3-inflect, python3-typeguard' \
        > /tmp/omitted/DEBIAN/control \
    && dpkg-deb --build /tmp/omitted /tmp/omitted.deb \
    && dpkg --install /tmp/omitted.deb \
    && rm -r /tmp/omitted /tmp/omitted.deb

# pandas would import pyarrow, numexpr and bottleneck at its own import, so they are left out. The
# libraries' test suites go, except the one file of them that numpy.testing imports. So does the .pth
# file of setuptools, which would run at every start of Python.
RUN apt-get update -qq \
    && apt-get install -y -qq \
        python3 python-is-python3 python3-pip python3-venv python3-pytest \
        python3-numpy libopenblas0-pthread python3-pandas python3-matplotlib ipython3 \
        python3-scipy python3-sklearn python3-statsmodels python3-seaborn python3-plotly \
        python3-openpyxl python3-xlsxwriter python3-xlrd python3-odf python3-docx python3-pypdf \
        python3-lxml python3-bs4 python3-html5lib python3-jinja2 python3-tabulate python3-fsspec \
        python3-sqlalchemy python3-requests python3-tqdm python3-yaml fonts-wqy-microhei \
        bash coreutils gawk sed grep ripgrep jq git curl make patch file procps sqlite3 sudo \
        zip unzip xz-utils ca-certificates tzdata \
    && apt-get clean \
    && lib=/usr/lib/python3/dist-packages \
    && rm "$lib/distutils-precedence.pth" \
    && (cd "$lib" && find numpy pandas matplotlib mpl_toolkits scipy sklearn statsmodels fsspec IPython setuptools \
        -path '*/tests/*' \( ! -type d -o -empty \) ! -name _natype.py -delete) \
    && find /usr/share/doc /usr/share/info /usr/share/lintian /usr/share/locale /usr/share/man \
        -type f ! -name copyright -delete \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/partial /var/cache/debconf/*-old /var/lib/dpkg/*-old \
    && find /var/log -type f -delete

# pip refuses to replace a package that has no RECORD, and Debian ships none. With an empty one, pip
# leaves Debian's files alone and installs under /usr/local, which comes first on sys.path.
RUN for info in /usr/lib/python3/dist-packages/*.dist-info; do touch "$info/RECORD"; done

COPY . /tmp/image
ARG PIP_INDEX_URL

# pip finds nothing to fetch if build-image.sh has brought the pinned packages from conda-forge.
# Files that are new or patched get a time in whole seconds: a layer stores no more, and bytecode is
# valid only for the time that it was compiled from.
RUN cd /tmp/image \
    && if [ -d pinned ]; then cp -r pinned/. /usr/local/lib/python3.13/dist-packages; fi \
    && pip install --quiet --no-deps --only-binary :all: --requirement requirements.txt \
    && patch --directory /usr/lib/python3/dist-packages --strip 0 --fuzz 0 --no-backup-if-mismatch < python.patch \
    && find /usr/lib/python3 /usr/local/lib -name '*.py' -newer /var/lib/dpkg/status -exec touch -d "@$(date +%s)" {} + \
    && python3 -m compileall -q -j 0 /usr/lib/python3* /usr/local/lib/python3* \
    && MPLCONFIGDIR=/var/cache/matplotlib python3 -c 'import matplotlib.font_manager' \
    && chmod -R a+rX /var/cache/matplotlib \
    && mkdir /usr/share/llm-sandbox \
    && { dpkg-query --show --showformat '${Package}=${Version}\n' && grep -v '^#' requirements.txt; } \
        > /usr/share/llm-sandbox/packages.txt

RUN install /tmp/image/sudo.sh /usr/local/bin/sudo \
    && install /tmp/image/apt.sh /usr/local/bin/apt \
    && ln -s apt /usr/local/bin/apt-get \
    && ln -s /usr/bin/ipython3 /usr/local/bin/ipython \
    && rm -r /tmp/image \
    && git config --system user.name Sandbox \
    && git config --system user.email sandbox@localhost \
    && git config --system init.defaultBranch main \
    && git config --system safe.directory '*'

# Agents send every command through `bash -l`. The two programs that /etc/profile starts would take twice as
# long as bash itself. The grep fails if Debian has changed the file.
RUN sed -i -e 's/"$(id -u)"/"${EUID:-$(id -u)}"/' -e 's|$(run-parts .* /etc/profile.d)|/etc/profile.d/*.sh|' /etc/profile \
    && test "$(grep -c -e 'EUID:-' -e 'in /etc/profile.d/\*\.sh;' /etc/profile)" = 3

WORKDIR /workspace
CMD ["bash"]
