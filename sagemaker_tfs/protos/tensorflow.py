from sagemaker_tfs.protos import definitions

globals().update(definitions(__name__))
