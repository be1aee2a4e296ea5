FROM python:3.15-slim-trixie AS built
COPY . /src
RUN python -m venv /opt/evenrank \
    && /opt/evenrank/bin/pip install --no-cache-dir --constraint /src/constraints.txt /src

# The traffic generator: docker build --target traffic
FROM built AS traffic
RUN /opt/evenrank/bin/pip install --no-cache-dir --constraint /src/constraints.txt "/src[bench]"
RUN useradd --uid 10001 --create-home evenrank
ENV PATH=/opt/evenrank/bin:$PATH
USER 10001
ENTRYPOINT ["sh", "/src/deploy/entrypoint.sh", "locust", "--locustfile", "/src/loadtest/locustfile.py"]

FROM python:3.15-slim-trixie AS service
RUN useradd --uid 10001 --create-home evenrank \
    && install -d -o evenrank -g evenrank /data /keys /var/cache/numba
COPY --from=built /opt/evenrank /opt/evenrank
COPY --from=built /src/deploy/entrypoint.sh /src/deploy/warm_up.py /opt/evenrank/
# numba's cache stays writable: on another kind of processor the code is compiled again.
ENV PATH=/opt/evenrank/bin:$PATH \
    NUMBA_CACHE_DIR=/var/cache/numba \
    EVENRANK_HOST=0.0.0.0 \
    EVENRANK_PORT=8000
USER 10001
WORKDIR /home/evenrank
RUN python /opt/evenrank/warm_up.py
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD ["python", "-ISc", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['EVENRANK_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["sh", "/opt/evenrank/entrypoint.sh"]
CMD ["evenrank", "serve", "--data", "/data"]
