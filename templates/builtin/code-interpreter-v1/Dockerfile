FROM sbx/e2b-base
USER root
# pip.conf names the host's index. It is only mounted, since it may hold a password.
RUN --mount=source=pip.conf,target=/run/pip.conf <<SCRIPT
set -eu
install='apt-get install --yes --no-install-recommends -o Dpkg::Options::=--force-unsafe-io npm'
$install || { apt-get update --error-on=any && $install; }
# Debian's numpy and pandas are too old for the code that agents write. Deno's makers publish it as a wheel.
python3 -m venv /opt/venv
PIP_CONFIG_FILE=/run/pip.conf /opt/venv/bin/pip install --no-cache-dir --only-binary=:all: \
	'ipykernel==6.*' 'jupyter-client==8.*' 'tornado==6.*' 'bash-kernel==0.10.*' 'deno==2.*' \
	'numpy==2.*' 'pandas==2.*' 'matplotlib==3.10.*' seaborn pillow openpyxl requests
chown -R user:user /opt/venv
SCRIPT
ENV PATH=/opt/venv/bin:$PATH
COPY *.py /opt/interpreter/
COPY --chmod=755 start.sh /usr/local/bin/sbx-interpreter
# Templates that were written for E2B name this as their start command.
RUN mkdir /root/.jupyter && ln -s /usr/local/bin/sbx-interpreter /root/.jupyter/start-up.sh
LABEL sbx.start="sudo sbx-interpreter" sbx.ports=49999 \
      sbx.ready="curl --silent --show-error --fail --noproxy '*' http://127.0.0.1:49999/health"
USER user
