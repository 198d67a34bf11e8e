from dfonnx.report.summary import Summary


def summary(result):
    return Summary(f"The commonest answers are {result.commonest}.")
