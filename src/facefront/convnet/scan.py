from facefront.convnet.model import MAX_LOG_SIZE

LARGEST_LOG_SIZE = MAX_LOG_SIZE  # TEMP-ALIAS
