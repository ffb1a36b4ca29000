"""Link-time optimisation through the compiler's plugin. Imported only once an input holds bytecode."""
