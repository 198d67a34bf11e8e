from dfonnx.cli import main

main()
