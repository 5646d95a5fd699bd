FROM python:3.13-slim
RUN pip install --no-cache-dir "confluent-kafka>=2.16"
COPY worker.py /
USER 65532
ENTRYPOINT ["python", "/worker.py"]
