"""Where does a quantized or converted model diverge?"""
