FROM sbx/base
USER root
# Debian's own Python refuses pip, so a virtual environment comes first on the PATH.
RUN apt-get update --error-on=any && \
    apt-get install --yes --no-install-recommends python3 python3-dev python3-venv gcc libc6-dev make && \
    python3 -m venv /opt/venv && chown -R dev:dev /opt/venv
ENV PATH=/opt/venv/bin:/home/dev/.local/bin:$PATH
USER dev
