version: v2
lint:
  use: [STANDARD]
  # The service is named Sampler.
  except: [SERVICE_SUFFIX]
  # Its names are gRPC's.
  ignore: [grpc]
